"""The fitter: any sum of shapes, in any number of categories. It works on arrays, and knows no file or task."""
