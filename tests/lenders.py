"""An array of a framework that cubejit does not know."""


class Lender:
    """As JAX's arrays are: known only through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)
