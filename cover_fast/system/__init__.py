"""The process and its surroundings: files, threads, forks, installed packages and the back end."""
