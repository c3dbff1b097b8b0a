"""HTTP requests and downloads, with their retries and limits."""
