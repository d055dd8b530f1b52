"""What comes before the main spend: `doctor`, the estimate and the pilot."""
