"""A shop help desk with generated tasks, and a simulated backbone that works it."""
