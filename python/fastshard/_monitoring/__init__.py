"""What a loader reports: statistics, traces and metrics."""
