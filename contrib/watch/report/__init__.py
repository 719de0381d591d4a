"""One self-contained page about what has run in a folder.

It is made to be passed on, so the only contents that it shows are those of files in the results folder. Of all other
files it gives names and digests, and of config the names of keys. A blinded analysis so stays blind.
"""
