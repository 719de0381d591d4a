"""The loops that touch every byte: parsing rows, pairing them by station and month, and finding the widest day.

They take bare pointers, as laid out in `memory`, and raise nothing. `native` compiles them, once for each machine.
"""
