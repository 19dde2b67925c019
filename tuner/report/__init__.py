"""What the store holds, as one HTML file that works offline."""
