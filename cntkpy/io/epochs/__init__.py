"""`DataReader`: reading by epochs, from a config block.

`base` is the interface and `layout` what it fills. `timed` implements it over a corpus and a batcher, and the other
modules only turn each reader type's config into those two. `data_reader` builds readers and calls them in turn.
"""
