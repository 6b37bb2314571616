"""The figures of docs/performance.md. Each benchmark is a module whose `measure(runs)` yields rows."""
