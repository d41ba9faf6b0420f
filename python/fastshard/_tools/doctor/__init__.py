"""`fastshard doctor`: what this node gives a job, how fast its files read, and how well labels mix."""
