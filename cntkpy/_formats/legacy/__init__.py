"""CNTK's legacy (v1) model files, which NDL and BrainScript jobs wrote."""
