// Calls the probe through virtual functions, in frames that have destructors to run.
#include <memory>
#include <string>

#include "probe.h"

struct Field {
    virtual ~Field() = default;
    virtual void update() = 0;
};

APART void exchange(const std::string &) { probe_callers(); }

struct Pressure : Field {
    APART void update() override { exchange(std::string(100, 'p')); }
};

struct Velocity : Field {
    APART void update() override { exchange(std::string(100, 'v')); }
};

APART void step(Field &field) { field.update(); }

APART int main() {
    std::unique_ptr<Field> fields[] = {std::make_unique<Pressure>(), std::make_unique<Velocity>()};
    for (volatile int turn = 0; turn < 4; turn = turn + 1) step(*fields[turn % 2]);
}
