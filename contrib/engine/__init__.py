"""The engine: it decides which tasks are stale, runs them, and records what they made.

Each folder imports only from those before it: base, state, outputs, tracking, worker, planning, display, scheduler and
run. The classes that users import are in `task`, `targets` and `patterns`.
"""
