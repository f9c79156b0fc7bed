"""The cycle model: walks the compiled programs burst by burst, and keeps only the time."""
