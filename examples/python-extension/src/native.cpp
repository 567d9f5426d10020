#include <cmath>
#include <stdexcept>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace nb = nanobind;

using Vector = nb::ndarray<const double, nb::ndim<1>, nb::device::cpu>;

double dot(const Vector& a, const Vector& b) {
    if (a.shape(0) != b.shape(0)) throw std::invalid_argument("the vectors differ in length");
    double sum = 0;
    for (size_t at = 0; at < a.shape(0); ++at) sum += a(at) * b(at);
    return sum;
}

NB_MODULE(_native, module) {
    module.def("cosine", [](const Vector& a, const Vector& b) {
        return dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
    });
}
