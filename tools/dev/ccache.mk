# The checks build the same sources several times over.
CXX17 := ccache $(CXX17)
