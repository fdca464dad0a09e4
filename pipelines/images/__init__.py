"""One picture: decoding it, turning it, showing it and writing it again."""
