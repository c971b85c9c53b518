"""What ends a step, and the policies on it: a schedule, the flight recorder, triggers."""
