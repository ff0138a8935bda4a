"""The keys and versions of the dictionaries in a model file."""

VERSIONS = {"CompositeFunction": 3, "PrimitiveFunction": 24, "UserDefinedFunction": 0, "Variable": 1}  # CNTK 2.7's
KINDS = ("Input", "Output", "Parameter", "Constant", "Placeholder")
CUSTOM = "customAttributes"
BLOCK_NAME = "block_function_op_name"
BLOCK_BODY = "block_function_composite"
BLOCK_PLACEHOLDERS = "block_function_composite_arguments_map_keys"
BLOCK_ARGUMENTS = "block_function_composite_arguments_map_values"

# Our additions, which CNTK passes over.
EXTENSION_VERSION = 1
SIGNATURE = "cntkpy_signature"
MULTIPLIER = "cntkpy_learning_rate_multiplier"
