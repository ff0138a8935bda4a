"""CNTK's v2 model format, which is also ours."""
