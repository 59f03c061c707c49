"""What a capture holds, judged by the names of its files."""
