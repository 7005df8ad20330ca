// The C library's functions in long double, as a reference for those in double.

#include <float.h>
#include <math.h>
#include <string.h>

int precise_digits(void) { return LDBL_MANT_DIG; }

// Gives the result as the nearest double, and in `rest` how far the true one is from that in its last places.
double precise(const char *name, double x, double *rest) {
    static const struct {
        const char *name;
        long double (*function)(long double);
    } functions[] = {
        {"exp", expl},     {"exp2", exp2l},   {"exp_m1", expm1l}, {"erf", erfl},
        {"ln", logl},      {"log2", log2l},   {"log10", log10l},  {"ln_1p", log1pl},
        {"sin", sinl},     {"cos", cosl},     {"tan", tanl},      {"cbrt", cbrtl},
        {"asin", asinl},   {"acos", acosl},   {"atan", atanl},    {"sinh", sinhl},
        {"cosh", coshl},   {"tanh", tanhl},   {"asinh", asinhl},  {"acosh", acoshl},
        {"atanh", atanhl},
    };
    int nth = 0;
    while (strcmp(functions[nth].name, name)) nth++;
    const long double exact = functions[nth].function(x);
    const double nearest = exact;
    *rest = (exact - nearest) / (nextafter(fabs(nearest), INFINITY) - fabs(nearest));
    return nearest;
}
