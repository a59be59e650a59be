"""What `import stepprof` offers."""
