# Settings and the context.


class Feature(enum.Enum):
    TAG = UCP_FEATURE_TAG
    RMA = UCP_FEATURE_RMA
    AMO32 = UCP_FEATURE_AMO32
    AMO64 = UCP_FEATURE_AMO64
    WAKEUP = UCP_FEATURE_WAKEUP
    STREAM = UCP_FEATURE_STREAM
    AM = UCP_FEATURE_AM


DEFAULT_FEATURES = (Feature.TAG, Feature.WAKEUP, Feature.STREAM, Feature.AM, Feature.RMA)


cdef class UCXConfig:
    """The library's settings: from its files and the environment, and then from `options`."""

    cdef ucp_config_t *_handle

    def __cinit__(self, options=None):
        check(ucp_config_read(NULL, NULL, &self._handle), exceptions.UCXConfigError)
        for name, value in (options or {}).items():
            encoded_name, encoded_value = os.fsencode(name), os.fsencode(str(value))
            if b"\0" in encoded_name + encoded_value:
                raise exceptions.UCXConfigError(f"the setting {name!r} has a NUL character")
            status = ucp_config_modify(self._handle, encoded_name, encoded_value)
            check(status, exceptions.UCXConfigError)

    def __dealloc__(self):
        ucp_config_release(self._handle)

    def get(self, only_changed=False):
        cdef _Text printed = _Text()
        cdef int flags = UCS_CONFIG_PRINT_COMMENT_DEFAULT if only_changed else 0

        ucp_config_print(self._handle, printed.stream, NULL, flags | UCS_CONFIG_PRINT_CONFIG)
        pairs = re.findall(r"^UCX_(\w+)=(.*)$", printed.finish(), re.MULTILINE)
        # The library quotes exactly those values that hold a comment character.
        return {name: text[1:-1] if "#" in text or ";" in text else text for name, text in pairs}


cdef class UCXContext:
    cdef ucp_context *_handle
    cdef uint64_t _features
    cdef size_t _request_size
    cdef readonly dict config
    cdef readonly tuple feature_flags

    def __cinit__(self, config_dict=None, feature_flags=DEFAULT_FEATURES):
        cdef UCXConfig config = UCXConfig(config_dict)
        cdef ucp_params_t params
        cdef ucp_context_attr_t attr

        self.config = config.get()
        self.feature_flags = tuple(feature_flags)
        for feature in self.feature_flags:
            self._features |= <uint64_t>feature.value
        params.field_mask = UCP_PARAM_FIELD_FEATURES
        params.features = self._features
        check(ucp_init(&params, config._handle, &self._handle))
        attr.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE
        check(ucp_context_query(self._handle, &attr))
        self._request_size = attr.request_size

    def __dealloc__(self):
        if self._handle != NULL:
            ucp_cleanup(self._handle)

    def get_config(self):
        return dict(self.config)

    @property
    def handle(self):
        return <uintptr_t>self._handle

    @property
    def cuda_support(self):
        cdef ucp_context_attr_t attr

        attr.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES
        check(ucp_context_query(self._handle, &attr))
        return (attr.memory_types >> <int>UCS_MEMORY_TYPE_CUDA) & 1 == 1

    @property
    def info(self):
        cdef _Text printed = _Text()

        ucp_context_print_info(self._handle, printed.stream)
        return printed.finish()
