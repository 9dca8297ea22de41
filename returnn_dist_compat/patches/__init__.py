"""One file for each library that is hooked. Each is imported only once that library is."""
