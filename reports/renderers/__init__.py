"""Output formats: HTML, Markdown, LaTeX, CSV and the terminal."""
