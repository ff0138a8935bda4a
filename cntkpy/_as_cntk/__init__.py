"""A folder for `sys.path`, which child processes inherit, so that `import cntk` works in them too."""
