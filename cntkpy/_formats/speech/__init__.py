"""The files of speech recognition: HTK features, master label files, lattices and HMM definitions."""
