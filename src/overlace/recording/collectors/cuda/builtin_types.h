/* Hides the runtime's header of this name. CUPTI includes it, though the parts used here need only
 * the driver's types, and it needs the compiler's headers, which PyTorch's wheels do not bring. */
