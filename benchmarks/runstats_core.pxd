# C types for the parts of runstats that the benchmarks call. See `compile_runstats` in peers.py.
cimport cython

cdef class Statistics:
    cdef public double _count, _eta, _rho, _tau, _phi, _min, _max
    @cython.locals(delta=double, delta_n=double, delta_n2=double, term=double)
    cpdef push(self, double value)
    cpdef double mean(self)
    cpdef double variance(self, double ddof=*)

cdef class Regression:
    cdef public Statistics _xstats, _ystats
    cdef public double _count, _sxy
    cpdef push(self, double xcoord, double ycoord)
    @cython.locals(sxx=double)
    cpdef double slope(self, double ddof=*)
