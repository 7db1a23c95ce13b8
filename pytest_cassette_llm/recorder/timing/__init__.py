"""These modules make concurrent calls reach the app in the same order on every run.

An answer reaches the app in steps: its head, each frame, and its end. Three things order them.

- `callers.py` names each thread and task, so that equal requests can be told apart.
- `turnstile.py` lets one step through at a time, in a recording and in a replay alike. So the
  order in which steps are handed over is the order in which the app acts on them.
- `schedule.py` holds a replayed step back until those that came before it have been handed over.

`delivery.py` joins these for one call, and notes the time of each step.
"""
