"""Stage 3: number and timestamp formats, and the conversion of cells to typed values."""
