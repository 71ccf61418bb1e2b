"""The center: the blackboard, its jobs and their algorithms."""
