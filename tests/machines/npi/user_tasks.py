"""Tasks for the NPI without an outline, written as a user would write them."""

import dncm

END = 10
MOVE, WRITE, SET_REGISTER = range(3)
DOUBLED = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9]  # the digit sum of twice a digit


class Row(dncm.Environment):
    """A row of digits that is read once, a register, and an output."""

    name = "row"
    fields = {"digit": 11, "register": 10}  # noqa: RUF012

    def __init__(self, problem):
        self.digits = problem
        self.position = 0
        self.register = 0
        self.output = []

    def observe(self):
        return self.digits[self.position] if self.position < len(self.digits) else END, self.register

    def act(self, action, value, _):
        if action == MOVE:
            self.position += 1
        elif action == WRITE:
            self.output.append(value)
        elif action == SET_REGISTER:
            self.register = value

    def answer(self):
        return self.output


def create_row_task(specification, **programs):
    return dncm.ProgramTask(
        alphabet=range(10),
        sizes=range(1, 7),
        generate=lambda rng, size: rng.integers(10, size=size),
        specification=specification,
        environment=Row,
        slots=list(programs),
        run_limit=lambda length: 20 * length + 20,
        teachers={dncm.NPI: dncm.Programs(**programs)},
    )


def is_at_end(npi):
    return npi.seen.digit == END


# Each digit three times


def run_stutter(npi):
    if not is_at_end(npi):
        for _ in range(3):
            npi.call("COPY")
        npi.call(dncm.ACT, MOVE)
        npi.tail_call("STUTTER")


def run_copy(npi):
    npi.tail_call(dncm.ACT, WRITE, npi.seen.digit)


stuttering = create_row_task(
    lambda row: [digit for digit in row for _ in range(3)], STUTTER=run_stutter, COPY=run_copy
)


# Reversal, on the call stack


def run_reverse(npi):
    if not is_at_end(npi):
        digit = npi.seen.digit
        npi.call(dncm.ACT, MOVE)
        npi.call("REVERSE")
        npi.tail_call(dncm.ACT, WRITE, digit)


reversal = create_row_task(lambda row: row[::-1], REVERSE=run_reverse)


# Luhn's checksum, from the left


def run_luhn(npi):
    if is_at_end(npi):
        npi.tail_call(dncm.ACT, WRITE, npi.seen.register)
    npi.call("ADD", npi.arguments[0])
    npi.tail_call("LUHN", 1 - npi.arguments[0])


def run_add(npi):
    digit, register = npi.seen
    npi.call(dncm.ACT, SET_REGISTER, (register + (DOUBLED[digit] if npi.arguments[0] else digit)) % 10)
    npi.tail_call(dncm.ACT, MOVE)


checksum = create_row_task(
    lambda row: [(sum(row[::2]) + sum(DOUBLED[d] for d in row[1::2])) % 10], LUHN=run_luhn, ADD=run_add
)
