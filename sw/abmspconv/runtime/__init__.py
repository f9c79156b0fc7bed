"""Running models: sessions, their inputs and reports, and the driver under them."""
