"""One module for each library whose requests are intercepted."""
