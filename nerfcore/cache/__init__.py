"""A scene's pixels and cameras, ready to train on: HDF5 shards, and their readers."""
