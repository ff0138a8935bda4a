"""The versions of the legacy model format that can be read."""

CURRENT_CNTK_MODEL_VERSION = 31  # what CNTK's last release writes
READABLE_MODEL_VERSIONS = range(1, CURRENT_CNTK_MODEL_VERSION + 1)
