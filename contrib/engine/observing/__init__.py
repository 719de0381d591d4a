"""Seeing what a task really uses.

A task's process installs a seccomp filter, which all of its children inherit. Each call that names a file then waits
for the supervisor, the parent process, to take a note of it. Reads and writes of open files are not slowed down.
"""
