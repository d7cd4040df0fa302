"""The matching job, which palms, veins and ears share."""
