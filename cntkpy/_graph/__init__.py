"""The user's graph: variables, the calls that make them, blocks and cloning, and its lowering to the IR.

An operation states only how it lowers. Its result's shape, type and axes are read off the IR that this gives.
"""
