"""The decision core: each input or timer becomes one step, with no I/O. Start reading at `core.py`."""
