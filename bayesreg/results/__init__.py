"""Plain results, and the face that every route shows to the rest of the package."""
