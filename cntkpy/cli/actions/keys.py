"""Every key that the command knows, so that none is passed over in silence.

A key may stand in its own block or in any around it. Whatever else a config holds is a variable, or a slip.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property

from cntkpy._formats.config import Config, ConfigError, Value, listed_paths, source_from_file
from cntkpy._formats.config.blocks import variable_names
from cntkpy.cli.actions.log import Log
from cntkpy.config.builders import BUILDERS
from cntkpy.io.epochs.data_reader import READER_TYPES


@dataclass
class Section:
    """
    Attributes:
        read: The keys that have an effect.
        idle: Those that only tune CNTK's own code, or that it ignores too.
        refused: Those that would change the result, each with the one value that does not.
        inner: Its blocks that have keys of their own.
    """

    read: str
    idle: str = ""
    refused: dict[str, str] = field(default_factory=dict)
    inner: dict[str, Section] = field(default_factory=dict)

    @cached_property
    def known(self) -> dict[str, str]:
        own = [*self.read.split(), *self.idle.split(), *self.refused, *self.inner]
        below = {key: name for section in self.inner.values() for key, name in section.known.items()}
        return below | {name.casefold(): name for name in own}


READER = Section(
    """readerType readers deserializers type file input precision action randomize randomizationWindow
    sampleBasedRandomizationWindow randomizationSeed maxErrors frameMode truncated truncationLength prefetch
    nbruttsineachrecurrentiter minibatchMode readMethod localTimeline chunkSizeInBytes skipSequenceIds keepDataInMemory
    dim format alias definesMBSize start labelDim labelType labelMappingFile allowMapCreation customDelimiter
    customDecimalPoint scpFile mlfFile mlfFileList contextWindow prefixPathInSCP expandToUtterance maxSequenceLength
    phoneBoundaries latticeIndexFile phoneFile transPFile denLatTocFile prefixPathInToc grayscale transforms
    width height channels interpolations scaleMode padValue cropType cropSize cropRatio sideRatio areaRatio aspectRatio
    jitterType hflip brightnessRadius contrastRadius saturationRadius intensityFile intensityStdDev meanFile
    mbFormat""",
    """module traceLevel verbosity cacheIndex multiThreadedDeserialization numCPUThreads useMersenneTwisterRand
    pageFilePath checkData hashSequenceKeys numLatTocFile unigram writerType wfile wrecords wsize windowSize
    sectionType elementSize""",
    {"labelToTargetMappingFile": "", "aspectRatioRadius": "0"},
)
_TRACING = "traceNodeNamesReal traceNodeNamesCategory traceNodeNamesSparse"
_BLOCK_SIZES = "blockSize blockSizePerWorker syncPeriod syncFrequencyInFrames"
_PARALLEL = Section(
    "parallelizationMethod parallelizationStartEpoch distributedMBReading",
    "syncPerfStats DataParallelASGD",
    inner={
        "DataParallelSGD": Section(
            "gradientBits useBufferedAsyncGradientAggregation", refused={"useZeroThresholdFor1BitQuantization": "true"}
        ),
        "ModelAveragingSGD": Section(_BLOCK_SIZES),
        "BlockMomentumSGD": Section(
            f"""{_BLOCK_SIZES} blockMomentumAsTimeConstant blockMomentumPerSync blockLearningRate resetSGDMomentum
            useNesterovMomentum"""
        ),
    },
)
SGD = Section(
    """modelPath maxEpochs epochSize minibatchSize learningRatesPerMB learningRatesPerSample minLearningRatePerSample
    momentumPerMB momentumPerSample momentumAsTimeConstant useNAG gradUpdateType useAdagrad normWithAveMultiplier
    rms_gamma rms_wgt_inc rms_wgt_dec rms_wgt_max rms_wgt_min varianceTimeConstant L1RegWeight L2RegWeight
    disableRegInBatchNormalization clippingThresholdPerSample gradientClippingWithTruncation gaussianNoiseInjectStd
    dropoutRate batchNormalizationTimeConstant batchNormalizationBlendTimeConstant useAllDataForPreComputedNode
    trainCriterionNodeName evalCriterionNodeName keepCheckPointFiles saveBestModelPerCriterion traceLevel
    numMBsToShowResult firstMBsToShowResult tensorBoardLogDir tensorBoardNumMBsToLogResult""",
    f"""truncated numSubminibatches maxSamplesInRAM maxTempMemSizeInSamplesForCNN executionEngine numMBsToCUDAProfile
    perfTraceLevel packThresholdSizeInKB sigFigs adaptationRegType adaptationRegWeight hSmoothingWeight frameDropThresh
    doReferenceAlign seqGammarUsesMBR seqGammarAMF seqGammarLMF seqGammarBMMIFactor seqGammarWordPen {_TRACING}""",
    {"gradientCheck": "false", "unitTest": "false", "fsAdagradTargetAvDenom": "1", "useFP16AllReduce": "false"},
    {
        "AutoAdjust": Section(
            """autoAdjustLR reduceLearnRateIfImproveLessThan learnRateDecreaseFactor increaseLearnRateIfImproveMoreThan
            learnRateIncreaseFactor learnRateAdjustInterval continueReduce loadBestModel useCVSetControlLRIfCVExists
            useEvalCriterionControlLR numMiniBatch4LRSearch numSamples4Search numPrevLearnRates numBestSearchEpoch
            autoAdjustMinibatch minibatchSizeTuningFrequency minibatchSizeTuningMax
            minibatchSearchCriterionErrorMargin"""
        ),
        "ParallelTrain": _PARALLEL,
    },
)
SIMPLE = Section(
    """layerSizes layerTypes trainingCriterion evalCriterion uniformInit initValueScale applyMeanVarNorm needPrior
    addDropoutNodes sparseInput rnnType recurrentLayer defaultHiddenActivity lookupTableOrder inputGateInitVal
    forgetGateInitVal outputGateInitVal constInputGateValue constForgetGateValue constOutputGateValue randomSeedOffset
    precision""",
    """deviceId outputLayerSize directConnect maOrder streamSizes lookupTableOrderSizes labelEmbeddingSize auxFeatDim
    vocabSize nbrClass noise_number word2cls cls2index""",
)
_FORMAT = Section(
    """type labelMappingFile transpose precisionFormat prologue epilogue sequenceSeparator sequencePrologue
    sequenceEpilogue elementSeparator sampleSeparator"""
)
COMMAND = Section(
    f"""action deviceId makeMode evalNodeNames crossValidationInterval sleepTimeBetweenRuns saveBestEpochPerCriterion
    outputNodeNames outputPath writeSequenceKey nodeName nodeNameRegex outputFile printValues printMetadata
    networkDescription ndlMacros load run {" ".join(BUILDERS)}""",
    "initOnCPUOnly imageLayout",
    {"nodeUnitTest": "false", "optimizer": "", "createNetwork": ""},
    {
        "SGD": SGD,
        "SimpleNetworkBuilder": SIMPLE,
        "reader": READER,
        "cvReader": READER,
        "format": _FORMAT,
        "writer": Section("writerType samplePeriod scpFile dim", "type wrecords", {"unitTest": "false"}),
    },
)
TOP = Section(
    "command precision parallelTrain numCPUThreads stderr appendLogFile timestamping doneFile currentDirectory",
    """forceDeterministicAlgorithms forceConstantRandomSeed shareNodeValueMatrices hyperCompressMemory
    optimizeGradientAccumulation traceGPUMemoryAllocations progressTracing profilerEnabled profilerBufferSize
    profilerSyncGpu""",
    inner={"": COMMAND},
)


def _is_harmless(value: Value, harmless: str) -> bool:
    if harmless in ("true", "false"):
        return value.as_bool() == (harmless == "true")
    return all(item.as_float() == float(harmless) for item in value.as_array()) if harmless else not str(value)


def _streams(reader: Config) -> Iterator[Config]:
    """The blocks within a reader's, which the user names."""
    for key in reader:
        if (value := reader.find(key)) and (value.is_block or key.casefold() in ("deserializers", "transforms")):
            for block in value.as_blocks():
                yield block
                yield from _streams(block)


def _script_variables(command: Config) -> set[str]:
    """The `$name$` in a command's NDL files. One that is missing is reported when it is needed."""
    given = command.find("NDLNetworkBuilder")
    builder = given.as_block() if given else Config.from_dict({})
    paths = [path for key in ("networkDescription", "ndlMacros") for path in listed_paths(str(builder.get(key, "")))]
    return {name for path in paths if os.path.isfile(path) for name in variable_names(source_from_file(path))}


class Checker:
    def __init__(self, variables: set[str], log: Log) -> None:
        self._variables, self._log = variables, log

    def check(self, config: Config, commands: dict[str, Config]) -> None:
        for command in commands.values():
            self._variables |= _script_variables(command)
        self._variables |= {name.casefold() for name in commands}
        self._own_keys(config, TOP, is_open=True)
        for command in commands.values():
            self._block(command, COMMAND)

    def _block(self, block: Config, section: Section) -> None:
        blocks = [block, *(_streams(block) if section is READER else ())]
        for each in blocks:
            if section is READER and each.has_own("readerType") and not each.has_own("deserializers"):
                each["readerType"].as_choice(*READER_TYPES)
        for each in blocks:
            self._own_keys(each, section, is_open=section is COMMAND)
            for key, harmless in section.refused.items():
                if (value := each.find(key)) and not _is_harmless(value, harmless):
                    raise value.error(f"is not supported{f' unless it is {harmless}' * bool(harmless)}")
        for key, inner in section.inner.items():
            if (value := block.find(key)) and value.is_block:
                self._block(value.as_block(), inner)

    def _own_keys(self, block: Config, section: Section, is_open: bool) -> None:
        """An open block is a usual place for variables. Those in a file, unlike arguments, need not be used."""
        for key in block:
            folded = key.casefold()
            if folded in section.known or folded in self._variables:
                continue
            location, is_block = block.place_of(key)
            if is_block and section in (READER, COMMAND.inner["writer"]):
                continue
            name = f"{block.name}.{key}" if block.name else key
            similar = get_close_matches(folded[:100], section.known, 1, 0.87 if is_open else 0.8)
            is_variable = is_open and (key[-1].isdigit() or (is_block and section is TOP))
            if folded in TOP.known:
                self._log.warn(f"{location}: {name} has no effect in this block, as in CNTK")
            elif similar and not is_variable:
                raise ConfigError(location, f"{name} is not a key; did you mean {section.known[similar[0]]}?")
            elif not is_open or not location.line:
                self._log.warn(f"{location}: {name} is neither a key nor used as ${key}$, so it has no effect")
