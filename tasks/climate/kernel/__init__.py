"""The loops that touch every byte: parsing rows, gathering them by station and month, and summarising them.

They take bare pointers, as laid out in `kernel_layout`, and raise nothing. `native` compiles them once.
"""
