"""Where each number came from, whether it still follows, and handing it on or removing it."""
