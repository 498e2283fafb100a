"""What each kernel of a program costs when it runs."""
