"""Reading data: minibatch sources, and deserializers for the formats that CNTK reads."""

from cntkpy.io import transforms as transforms
from cntkpy.io.cbf import CBFDeserializer as CBFDeserializer
from cntkpy.io.cbf_writer import CBFWriter as CBFWriter
from cntkpy.io.corpus import DataError as DataError, DataWarning as DataWarning
from cntkpy.io.ctf import (
    CTFDeserializer as CTFDeserializer,
    sequence_to_cntk_text_format as sequence_to_cntk_text_format,
)
from cntkpy.io.epochs.base import REQUEST_DATA_SIZE as REQUEST_DATA_SIZE, DataReaderBase as DataReaderBase
from cntkpy.io.epochs.data_reader import DataReader as DataReader
from cntkpy.io.epochs.layout import MBLayout as MBLayout, StreamInput as StreamInput
from cntkpy.io.htk import (
    HTKFeatureDeserializer as HTKFeatureDeserializer,
    HTKMLFBinaryDeserializer as HTKMLFBinaryDeserializer,
    HTKMLFDeserializer as HTKMLFDeserializer,
    LatticeDeserializer as LatticeDeserializer,
)
from cntkpy.io.images import Base64ImageDeserializer as Base64ImageDeserializer, ImageDeserializer as ImageDeserializer
from cntkpy.io.minibatch import (
    DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS as DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
    FULL_DATA_SWEEP as FULL_DATA_SWEEP,
    INFINITELY_REPEAT as INFINITELY_REPEAT,
    MinibatchData as MinibatchData,
)
from cntkpy.io.source import MinibatchSource as MinibatchSource
from cntkpy.io.streams import (
    StreamConfiguration as StreamConfiguration,
    StreamDef as StreamDef,
    StreamDefs as StreamDefs,
    StreamInformation as StreamInformation,
)
from cntkpy.io.user_deserializer import UserDeserializer as UserDeserializer
from cntkpy.io.user_source import (
    MinibatchSourceFromData as MinibatchSourceFromData,
    UserMinibatchSource as UserMinibatchSource,
)
