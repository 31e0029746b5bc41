# For building datasketches from source, whose C++ tests would download their framework.
set(BUILD_TESTS OFF CACHE BOOL "" FORCE)
