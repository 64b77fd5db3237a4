"""What any program needs and no stage owns: files, downloads, child processes, retries, TLS and secrets."""
