"""The GPU back end. It is imported only when a GPU is asked for, and it is built without CUDA.

A GPU runs the same instructions as the CPU. For each, a recipe in `kernels/` writes kernel source and lists launches,
whose sizes are formulas in the row counts (`recipes`, `sizes`). `encoding` turns those into a program for `launcher`,
which the executor calls as it would a CPU kernel. `plan` moves a run's arrays and replays graphs; `arrays` does the
same for Matrix and TensorView. `driver` and `memory` hold the state of one GPU, and `libraries` finds NVIDIA's code.

All work on a GPU goes, under one lock, into one stream. Memory can therefore be reused as soon as it is let go of, and
no destructor calls the driver.
"""
