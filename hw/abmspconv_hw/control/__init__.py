"""What walks the task program and keeps the engines supplied."""
