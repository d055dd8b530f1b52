"""Publishing a router to the Hugging Face Hub."""
