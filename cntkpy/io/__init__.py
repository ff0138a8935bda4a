"""Reading data: minibatch sources, and deserializers for the formats that CNTK reads."""

from cntkpy.io import transforms
from cntkpy.io.cbf import CBFDeserializer
from cntkpy.io.cbf_writer import CBFWriter
from cntkpy.io.corpus import DataError, DataWarning
from cntkpy.io.ctf import CTFDeserializer, sequence_to_cntk_text_format
from cntkpy.io.epochs.base import REQUEST_DATA_SIZE, DataReaderBase
from cntkpy.io.epochs.data_reader import DataReader
from cntkpy.io.epochs.layout import MBLayout, StreamInput
from cntkpy.io.htk import HTKFeatureDeserializer, HTKMLFBinaryDeserializer, HTKMLFDeserializer, LatticeDeserializer
from cntkpy.io.images import Base64ImageDeserializer, ImageDeserializer
from cntkpy.io.minibatch import (
    DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
    FULL_DATA_SWEEP,
    INFINITELY_REPEAT,
    MinibatchData,
)
from cntkpy.io.source import MinibatchSource
from cntkpy.io.streams import StreamConfiguration, StreamDef, StreamDefs, StreamInformation
from cntkpy.io.user_deserializer import UserDeserializer
from cntkpy.io.user_source import MinibatchSourceFromData, UserMinibatchSource
